; Scopes, bindings and references. scopes.py explains the captures.

[(method_declaration) (constructor_declaration) (destructor_declaration) (local_function_statement)
 (operator_declaration) (conversion_operator_declaration) (indexer_declaration) (delegate_declaration)
 (accessor_declaration) (lambda_expression) (anonymous_method_expression) (arrow_expression_clause)] @scope.function
[(block) (for_statement) (foreach_statement) (catch_clause) (using_statement) (switch_body) (switch_expression_arm)
 (query_expression)] @scope
[(class_declaration) (struct_declaration) (interface_declaration) (record_declaration)] @scope.class
(enum_member_declaration_list) @scope.members

[(method_declaration) (local_function_statement) (class_declaration) (struct_declaration) (interface_declaration)
 (record_declaration) (enum_declaration) (enum_member_declaration) (delegate_declaration) (property_declaration)
 (event_declaration) (parameter) (type_parameter) (variable_declarator) (catch_declaration) (declaration_pattern)
 (declaration_expression) (from_clause) (using_directive)] @definition
[(constructor_declaration name: (_) @ignore) (destructor_declaration name: (_) @ignore)]
(parameter_list name: (_) @binding)
(implicit_parameter) @binding
(parenthesized_variable_designation name: (_) @binding)
(foreach_statement left: (identifier) @binding)

[(identifier) (implicit_parameter)] @reference
(member_access_expression expression: _ @owner name: [(identifier) @member (generic_name (identifier) @member)])
(member_binding_expression "." @owner name: (identifier) @member)
(qualified_name name: (identifier) @ignore)
(argument name: (_) @ignore)
(initializer_expression (assignment_expression left: (identifier) @ignore))
