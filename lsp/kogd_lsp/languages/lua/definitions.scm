[(function_declaration) (function_definition)] @function
(table_constructor) @table
(assignment_statement) @value

(assignment_statement (variable_list . (_) @name.unlisted) @name)

(variable_declaration) @wrapper
(function_call) @ignored

[(assignment_statement) (field)] @binder
(expression_list) @values
(arguments) @arguments
(identifier) @identifier
