(import_declaration) @import @module
(package_clause !body) @import @package

(import_declaration (identifier) @bound .)
(namespace_selectors (_) @item)
(namespace_selectors (identifier) @bound)
[(arrow_renamed_identifier alias: (identifier) @bound) (as_renamed_identifier alias: (identifier) @bound)]
