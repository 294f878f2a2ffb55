[(import_statement) (import_from_statement) (future_import_statement)] @import

(import_from_statement module_name: (_) @module)
(future_import_statement "__future__" @module)
(import_statement name: [(dotted_name) @bound.path (aliased_import)] @item)
(import_from_statement name: [(dotted_name) @bound.path (aliased_import)] @item)
(future_import_statement name: [(dotted_name) @bound.path (aliased_import)] @item)
(aliased_import name: (_) @prefix alias: (_) @bound)
