; Scopes, bindings and references. scopes.py explains the captures.

[(function_declaration) (generator_function_declaration) (function_expression) (generator_function)
 (arrow_function) (method_definition)] @scope.function
[(statement_block) (for_statement) (for_in_statement) (catch_clause) (switch_body) (class)] @scope
[(class_body) (object)] @scope.members

[(function_declaration) (generator_function_declaration) (class_declaration) (method_definition)] @definition
(function_expression name: (_) @binding)
(generator_function name: (_) @binding)
(class name: (_) @binding)
(class_body (_ name: (_) @binding.outer))
(class_body (_ property: (_) @binding))
(pair key: (property_identifier) @binding)
(formal_parameters (_) @binding)
(arrow_function parameter: (_) @binding)
(catch_clause parameter: (_) @binding)
(lexical_declaration (variable_declarator name: (_) @binding))
(variable_declaration (variable_declarator name: (_) @binding.hoisted))
(for_in_statement kind: _ left: (_) @binding)
(import_clause (identifier) @binding)
(namespace_import (identifier) @binding)
(import_specifier name: (_) @binding !alias)
(import_specifier name: (_) @ignore alias: (_) @binding)

[(object_pattern) (array_pattern) (rest_pattern)] @pattern
(pair_pattern value: (_) @part)
(assignment_pattern left: (_) @part)
(object_assignment_pattern left: (_) @part)

[(identifier) (shorthand_property_identifier) (shorthand_property_identifier_pattern)] @reference
(member_expression object: (_) @owner property: (_) @member)
(export_specifier alias: (_) @ignore)
