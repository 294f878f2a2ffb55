; What leads from a name to its definition. use_rules.py explains the captures.

[(function_declaration name: (simple_identifier) @function.name)
 (protocol_function_declaration name: (simple_identifier) @function.name)] @function
(function_declaration name: (simple_identifier) @returns "->" . (_) @returns.type)
(call_expression . (_) @call.function (call_suffix . (_) @call.arguments)) @call
(value_argument name: (value_argument_label (simple_identifier) @keyword.name)) @keyword

[(class_declaration name: (type_identifier) @class.name) (protocol_declaration name: (_) @class.name)] @class
(class_declaration name: (user_type) @class.extended) @class
(_ (inheritance_specifier inherits_from: (_) @class.base)) @class

(parameter (simple_identifier) @typed . (user_type) @typed.type)
(property_declaration name: (pattern bound_identifier: (_) @typed) (type_annotation (_) @typed.type))
(property_declaration name: (pattern bound_identifier: (_) @valued) value: (_) @valued.value)
[(user_type . (type_identifier) @same.as) (optional_type (_) @same.as)] @same
(line_string_literal) @literal
