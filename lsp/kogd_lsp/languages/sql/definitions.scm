[(create_table) (create_view) (create_materialized_view) (create_type) (create_function) (alter_table)] @type
(statement) @wrapper
(transaction) @transparent
[(object_reference) (field)] @ignored

[(create_table (object_reference name: (_) @name)) (alter_table (object_reference name: (_) @name) (add_column))
 (create_view (object_reference name: (_) @name)) (create_materialized_view (object_reference name: (_) @name))
 (create_type (keyword_type) . (object_reference name: (_) @name))]

(identifier) @identifier
