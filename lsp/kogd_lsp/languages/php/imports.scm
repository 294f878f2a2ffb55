(namespace_use_declaration) @import
(namespace_definition !body) @import @package

(namespace_use_declaration (namespace_name) @module)
(namespace_use_group (_) @item)
(namespace_use_clause . [(name) @bound @module (qualified_name (name) @bound) @module] !alias)
(namespace_use_clause . (_) @module alias: (_) @bound)
