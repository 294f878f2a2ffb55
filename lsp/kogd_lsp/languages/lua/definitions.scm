[(function_declaration) (function_definition)] @function
(assignment_statement) @value

(assignment_statement (variable_list) @name)

(variable_declaration) @wrapper
(function_call) @ignored
