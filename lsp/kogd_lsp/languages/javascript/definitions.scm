[
  (function_declaration)
  (generator_function_declaration)
  (function_expression)
  (arrow_function)
  (method_definition)
] @function
[(class_declaration) (class)] @class
[(variable_declarator) (assignment_expression)] @value

(assignment_expression left: (_) @name)
(identifier) @name

[(export_statement) (expression_statement) (lexical_declaration) (variable_declaration)] @wrapper
