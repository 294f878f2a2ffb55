; What leads from a name to its definition. use_rules.py explains the captures.

[(method_declaration name: (_) @function.name) (constructor_declaration name: (_) @function.name)
 (local_function_statement name: (_) @function.name)] @function
(method_declaration returns: (_) @returns.type name: (_) @returns)
(invocation_expression function: (_) @call.function arguments: (_) @call.arguments) @call
(object_creation_expression type: (_) @call.function arguments: (_) @call.arguments) @call
(argument name: (_) @keyword.name) @keyword

[(class_declaration name: (_) @class.name) (struct_declaration name: (_) @class.name)
 (interface_declaration name: (_) @class.name) (record_declaration name: (_) @class.name)] @class
(_ (base_list (_) @class.base)) @class

[(parameter type: (_) @typed.type name: (_) @typed) (property_declaration type: (_) @typed.type name: (_) @typed)
 (variable_declaration type: (_) @typed.type (variable_declarator name: (_) @typed))]
(variable_declarator name: (_) @valued (_) @valued.value .)
[(generic_name . (identifier) @same.as) (nullable_type type: (_) @same.as) (await_expression (_) @same.as)] @same
[(predefined_type) (string_literal)] @literal
(qualified_name name: (identifier) @qualified)
(using_directive "static" [(identifier) (qualified_name)] @opened)
((method_declaration name: (_) @extension parameters: (_ . (parameter (modifier) @_modifier))) (#eq? @_modifier "this"))
