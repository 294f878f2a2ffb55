(function_definition) @function
[(variable_assignment) (declaration_command)] @value
(command) @ignored

(declaration_command (variable_assignment) @declarator)

[(word) (variable_name)] @identifier
