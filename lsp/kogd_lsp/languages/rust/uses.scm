; What leads from a name to its definition. use_rules.py explains the captures.

[(function_item name: (_) @function.name) (function_signature_item name: (_) @function.name)] @function
[(function_item name: (_) @returns return_type: (_) @returns.type)
 (function_signature_item name: (_) @returns return_type: (_) @returns.type)]
(call_expression function: [(generic_function function: (_) @call.function) (identifier) @call.function
  (scoped_identifier) @call.function (field_expression) @call.function] arguments: (_) @call.arguments) @call
((token_tree (identifier) @call.function . (token_tree) @call.arguments @call) (#match? @call "^\\("))

[(struct_item name: (_) @class.name) (enum_item name: (_) @class.name) (trait_item name: (_) @class.name)] @class
(impl_item type: (_) @class.extended) @class
[(impl_item trait: (_) @class.base) (trait_item bounds: (_ (_) @class.base))] @class
(struct_expression name: (_) @unpacked.from body: (_ (field_initializer field: (_) @unpacked)))

[(parameter pattern: (identifier) @typed type: (_) @typed.type) (let_declaration pattern: (identifier) @typed type: (_) @typed.type)
 (field_declaration name: (_) @typed type: (_) @typed.type) (type_item name: (_) @typed type: (_) @typed.type)
 (type_parameter name: (_) @typed bounds: (_ . (_) @typed.type .))]
(let_declaration pattern: (identifier) @valued value: (_) @valued.value)
(for_expression pattern: (identifier) @valued value: (_) @valued.elements)

[(reference_type type: (_) @same.as) (reference_expression value: (_) @same.as) (try_expression (_) @same.as)
 (parenthesized_expression (_) @same.as) (struct_expression name: (_) @same.as) (dynamic_type trait: (_) @same.as)
 (abstract_type trait: (_) @same.as)] @same
((generic_type type: (_) @_name type_arguments: (_ . (_) @same.as)) @same (#any-of? @_name "Box" "Rc" "Arc"))
((generic_type type: (_) @_name type_arguments: (_ . (_) @list.of)) @list (#eq? @_name "Vec"))
((generic_type type: (_) @same.as) @same (#not-any-of? @same.as "Box" "Rc" "Arc" "Option" "Result"))
(index_expression . (_) @element.of) @element
[(string_literal) (primitive_type) (array_expression)] @literal

(use_as_clause path: [(identifier) @import.name (scoped_identifier name: (_) @import.name)] alias: (_) @import.alias)
[(scoped_identifier name: (_) @qualified) (scoped_type_identifier name: (_) @qualified)]
(shorthand_field_initializer (identifier) @shorthand)
((attribute (token_tree (string_literal (string_content) @reflective))) @_attribute
  (#match? @_attribute "^serde.*(default|with|_if) *="))
(struct_pattern type: (_) @unpacked.from (field_pattern name: (field_identifier) @unpacked))
(struct_pattern type: (_) @field.of (field_pattern name: (shorthand_field_identifier) @field))
(use_wildcard [(identifier) (scoped_identifier)] @opened)
