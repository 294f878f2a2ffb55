; Scopes, bindings and references. scopes.py explains the captures.

[(method_declaration) (constructor_declaration) (lambda_expression)] @scope.function
[(block) (constructor_body) (for_statement) (enhanced_for_statement) (catch_clause) (try_with_resources_statement)
 (switch_block) (class_declaration) (interface_declaration)] @scope
[(class_body) (interface_body) (enum_body) (record_declaration)] @scope.class

[(method_declaration) (class_declaration) (interface_declaration) (record_declaration) (enum_declaration)
 (enum_constant) (formal_parameter) (catch_formal_parameter) (resource) (instanceof_expression)] @definition
(constructor_declaration name: (_) @ignore)
(type_parameter (type_identifier) @binding)
(field_declaration (variable_declarator name: (_) @binding))
(constant_declaration (variable_declarator name: (_) @binding))
(local_variable_declaration (variable_declarator name: (_) @binding @declaration))
(spread_parameter (variable_declarator name: (_) @binding))
(enhanced_for_statement name: (_) @binding value: (_) @declaration)
(lambda_expression parameters: (identifier) @binding)
(inferred_parameters (identifier) @binding)
(type_pattern (identifier) @binding)
(record_pattern_component (identifier) @binding)
(import_declaration (scoped_identifier name: (_) @binding) .)

[(identifier) (type_identifier)] @reference
(field_access object: (_) @owner field: (_) @member)
(method_invocation object: (_) @owner name: (_) @member)
(method_invocation !object name: (_) @reference.method)
(method_reference . (_) @owner (identifier) @member .)
(scoped_identifier (identifier) @ignore)
(element_value_pair key: (_) @ignore)
