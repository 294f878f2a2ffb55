; The part of definitions.scm that holds for TypeScript's grammar too.

[
  (function_declaration)
  (generator_function_declaration)
  (function_expression)
  (generator_function)
  (arrow_function)
  (method_definition)
] @function
[(class_declaration) (class)] @class
(object) @table
[(variable_declarator) (assignment_expression)] @value

(assignment_expression left: (_) @name)
(identifier) @name
(pair key: (_) @name.unlisted)
(augmented_assignment_expression left: (_) @name.unlisted)

[(export_statement) (expression_statement) (lexical_declaration) (variable_declaration)] @wrapper
(decorator) @decorator

[(function_expression) (generator_function) (class)] @anonymous
[(variable_declarator) (assignment_expression) (pair) (export_statement)] @binder
(arguments) @arguments
(statement_block) @block

[
  (identifier)
  (property_identifier)
  (private_property_identifier)
  (shorthand_property_identifier)
  (shorthand_property_identifier_pattern)
] @identifier
