[(package_declaration) (import_declaration)] @import
(package_declaration) @package

; Static imports of one name may come from several classes.
((import_declaration (scoped_identifier name: (_) @bound) @module .) @_statement
  (#not-match? @_statement "^import static\\b"))
