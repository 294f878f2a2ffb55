[(package_clause) (import_declaration)] @import
(package_clause) @package

(import_spec) @item
(import_spec name: (package_identifier) @bound path: (_) @prefix)
(import_spec !name path: (_) @bound.path)
