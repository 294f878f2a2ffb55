; Scopes, bindings and references. scopes.py explains the captures.

[(function_declaration) (method_declaration) (func_literal) (function_type) (method_elem)] @scope.function
[(block) (if_statement) (for_statement) (expression_switch_statement) (type_switch_statement)
 (expression_case) (type_case) (default_case) (communication_case) (type_spec)] @scope
[(field_declaration_list) (interface_type)] @scope.members

[(function_declaration) (type_spec) (type_alias) (method_elem)] @definition
(field_declaration (field_identifier) @binding)
(parameter_declaration (identifier) @binding)
(variadic_parameter_declaration (identifier) @binding)
(type_parameter_declaration (identifier) @binding)
(const_spec (identifier) @binding)
(var_spec (identifier) @binding)
(short_var_declaration left: (_) @binding) @declaration
(range_clause left: (_) @binding ":=") @declaration
(receive_statement left: (_) @binding ":=") @declaration
(type_switch_statement alias: (_) @binding value: (_) @declaration)
(import_spec name: (package_identifier) @binding)
(import_spec !name path: (_ (_) @binding.path))

(expression_list (identifier) @part)

[(identifier) (type_identifier)] @reference
(qualified_type package: (_) @reference @owner name: (_) @member)
(selector_expression operand: (_) @owner field: (_) @member)
; In a struct's literal a key names a field. In a map's it is an expression.
(composite_literal
  type: [(type_identifier) (qualified_type) (generic_type) (struct_type)]
  body: (literal_value (keyed_element key: (literal_element (identifier) @ignore))))
