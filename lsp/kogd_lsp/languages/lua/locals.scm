; Scopes, bindings and references. scopes.py explains the captures.

[(function_declaration) (function_definition)] @scope.function
[(do_statement) (while_statement) (repeat_statement) (for_statement) (if_statement) (elseif_statement)
 (else_statement)] @scope
(table_constructor) @scope.members

(function_declaration name: (identifier) @binding.outer)
(parameters (identifier) @binding)
(variable_declaration [(variable_list) @binding (assignment_statement (variable_list) @binding)]) @declaration
(chunk (assignment_statement (variable_list) @binding))
(for_numeric_clause name: (_) @binding) @declaration
(for_generic_clause (variable_list) @binding) @declaration

(variable_list (identifier) @part)

(identifier) @reference
(dot_index_expression table: (_) @owner field: (_) @member)
(method_index_expression table: (_) @owner method: (_) @member)
((field name: (identifier) @ignore) @_field (#not-match? @_field "^\\["))
(attribute (identifier) @ignore)
