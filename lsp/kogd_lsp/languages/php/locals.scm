; Scopes, bindings and references. scopes.py explains the captures.

[(function_definition) (method_declaration) (anonymous_function) (arrow_function)] @scope.function
[(class_declaration body: (_) @scope.members) (interface_declaration body: (_) @scope.members)
 (trait_declaration body: (_) @scope.members) (enum_declaration_list) @scope.members
 (anonymous_class body: (_) @scope.members)]

[(function_definition) (method_declaration) (class_declaration) (interface_declaration) (trait_declaration)
 (enum_declaration) (enum_case) (simple_parameter) (variadic_parameter) (property_promotion_parameter)] @definition
(const_element . (name) @binding)
(property_element name: (variable_name (name) @binding))
(assignment_expression left: [(variable_name) (list_literal)] @binding)
(foreach_statement "as" . (_) @binding)
(catch_clause name: (_) @binding)
(static_variable_declaration name: (_) @binding)
(namespace_use_clause . [(name) @binding (qualified_name (name) @binding)] !alias)
(namespace_use_clause alias: (_) @binding)

[(list_literal) (pair) (by_ref)] @pattern

; A variable goes by its name with the `$`, so that it is never taken for a function.
[(name) (variable_name)] @reference
[(variable_name (name) @ignore) (namespace_name (name) @ignore) (qualified_name (name) @ignore)]
(argument name: (_) @ignore)
([(member_access_expression object: (_) @owner name: (name) @member)
  (member_call_expression object: (_) @owner name: (name) @member)
  (nullsafe_member_access_expression object: (_) @owner name: (name) @member)
  (nullsafe_member_call_expression object: (_) @owner name: (name) @member)
  (scoped_call_expression scope: (_) @owner name: (name) @member)
  (scoped_property_access_expression scope: (_) @owner name: (variable_name (name) @member))
  (class_constant_access_expression . (_) @owner (name) @member)])
