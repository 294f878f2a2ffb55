[(import_statement) (import_from_statement) (future_import_statement)] @import

(import_from_statement module_name: (_) @module)
(import_statement name: (_) @item)
(import_from_statement name: (_) @item)
(future_import_statement "__future__" @module)
(future_import_statement name: (_) @item)
(import_statement name: (dotted_name) @bound.path)
(import_from_statement name: (dotted_name) @bound.path)
(future_import_statement name: (dotted_name) @bound.path)
(aliased_import name: (_) @prefix alias: (_) @bound)
