; What leads from a name to its definition. use_rules.py explains the captures.

(function_declaration name: (_) @function.name (function_value_parameters) @function)
(function_declaration name: (_) @returns (function_value_parameters) . [(user_type) (nullable_type)] @returns.type)
(call_expression . (_) @call.function [(value_arguments) (annotated_lambda)] @call.arguments) @call
(value_argument . (identifier) @keyword.name . "=") @keyword

[(class_declaration name: (_) @class.name) (object_declaration name: (_) @class.name)] @class
(_ (delegation_specifiers (delegation_specifier [(user_type) @class.base (constructor_invocation (user_type) @class.base)]))) @class

[(parameter . (identifier) @typed . (_) @typed.type) (class_parameter (identifier) @typed . (_) @typed.type)
 (variable_declaration (identifier) @typed . (_) @typed.type)]
(property_declaration (variable_declaration (identifier) @valued) . (_) @valued.value)
[(user_type . (identifier) @same.as) (nullable_type (_) @same.as)] @same
(string_literal) @literal
(import (qualified_identifier (identifier) @import.name .) (identifier) @import.alias)
(function_declaration [(user_type) (nullable_type)] . name: (_) @extension)
(is_expression left: (_) @tested right: (_) @tested.type)
