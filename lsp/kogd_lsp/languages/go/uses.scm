; What leads from a name to its definition. use_rules.py explains the captures.

[(function_declaration name: (_) @function.name) (method_declaration name: (_) @function.name)
 (method_elem name: (_) @function.name)] @function
[(function_declaration name: (_) @returns result: (_) @returns.type)
 (method_declaration name: (_) @returns result: (_) @returns.type)
 (method_elem name: (_) @returns result: (_) @returns.type)]
(call_expression function: (_) @call.function arguments: (_) @call.arguments) @call
(variadic_argument) @splat

(type_spec name: (_) @class.name) @class
(type_spec type: [(struct_type (_ (field_declaration !name type: (_) @class.base))) (interface_type (type_elem (_) @class.base))]) @class
(type_spec type: (interface_type)) @class.structural
(interface_type) @class.structural
(method_declaration receiver: (_ (parameter_declaration type: (_) @attached.owner)) name: (_) @attached)
(composite_literal type: [(type_identifier) (qualified_type) (generic_type)] @unpacked.from
  body: (literal_value (keyed_element key: (literal_element (identifier) @unpacked))))

[(parameter_declaration (identifier) @typed type: (_) @typed.type) (var_spec (identifier) @typed type: (_) @typed.type)
 (field_declaration (field_identifier) @typed type: (_) @typed.type) (type_alias name: (_) @typed type: (_) @typed.type)]
(short_var_declaration left: (_ . (identifier) @valued) right: (_ . (_) @valued.value))
(var_spec . (identifier) @valued value: (_ . (_) @valued.value))
(range_clause left: (_ (_) (identifier) @valued) right: (_) @valued.elements)

[(pointer_type (_) @same.as) (parenthesized_expression (_) @same.as) (unary_expression operator: ["&" "*"] operand: (_) @same.as)
 (composite_literal type: (_) @same.as) (type_assertion_expression type: (_) @same.as) (generic_type type: (_) @same.as)
 (parameter_list . (parameter_declaration type: (_) @same.as))] @same
((call_expression function: (identifier) @_name arguments: (_ . (_) @same.as)) @same (#any-of? @_name "new" "make"))
[(slice_type element: (_) @list.of) (array_type element: (_) @list.of) (map_type value: (_) @list.of)] @list
(index_expression operand: (_) @element.of) @element

(import_spec name: (package_identifier) @import.module path: (_ (_) @import.from))
(import_spec !name path: (_ (_) @import.from @import.module))
(import_spec name: (dot) path: (_ (_) @import.from)) @import.all
(field_declaration !name type: [(type_identifier) @embedded (qualified_type name: (_) @embedded)])
