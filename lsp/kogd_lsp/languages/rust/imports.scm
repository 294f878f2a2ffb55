[(use_declaration) (extern_crate_declaration)] @import

(use_declaration argument: [(identifier) (scoped_identifier)] @bound.path)
(scoped_use_list path: (_) @prefix)
(use_list (_) @item)
(use_list [(identifier) (scoped_identifier) (self)] @bound.path)
(use_as_clause path: (_) @prefix alias: (_) @bound @_alias (#not-eq? @_alias "_"))
