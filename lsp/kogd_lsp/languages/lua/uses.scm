; What leads from a name to its definition. use_rules.py explains the captures.

(function_declaration name: [(identifier) @function.name (dot_index_expression field: (_) @function.name)
  (method_index_expression method: (_) @function.name)]) @function
(function_call name: (_) @call.function arguments: (_) @call.arguments) @call
(arguments (vararg_expression) @splat)

(function_declaration name: [(dot_index_expression table: (_) @attached.owner field: (_) @attached)
  (method_index_expression table: (_) @attached.owner method: (_) @attached)])
(function_declaration name: (method_index_expression table: (_) @class.extended)) @class
(assignment_statement (variable_list (dot_index_expression table: (_) @attached.owner field: (_) @attached)))
(table_constructor (field name: (identifier) @attached)) @attached.owner
(assignment_statement (variable_list . (identifier) @valued) (expression_list . (_) @valued.value))
(string) @literal

((function_call name: (identifier) @_name arguments: (_ . (string content: (_) @import.from))) @import.module
  (#eq? @_name "require"))
(chunk (return_statement (expression_list (_) @export.default)))
(function_declaration "local" name: (_) @private)
(variable_declaration [(variable_list (identifier) @private) (assignment_statement (variable_list (identifier) @private))])
(bracket_index_expression field: (string content: (_) @reflective))
