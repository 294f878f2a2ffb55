; Scopes, bindings and references. scopes.py explains the captures.

; inherits: c

(lambda_expression) @scope.function
[(for_range_loop) (if_statement) (while_statement) (catch_clause) (template_parameter_list)] @scope
(namespace_definition name: (_) body: (_) @scope)
(field_declaration_list) @scope.class
(enum_specifier ["class" "struct"] body: (_) @scope.members)

(class_specifier name: (_) @binding body: (_))
[(namespace_definition) (alias_declaration)] @definition
(using_declaration (qualified_identifier name: (identifier) @binding))
(optional_parameter_declaration declarator: (_) @binding)
(variadic_parameter_declaration declarator: (_) @binding)
(for_range_loop declarator: (_) @binding right: (_) @declaration)
(lambda_capture_initializer left: (_) @binding)

[(reference_declarator) (variadic_declarator) (structured_binding_declarator)] @pattern

(namespace_identifier) @reference
(field_initializer (field_identifier) @reference @reference.method)
(qualified_identifier scope: (_) @owner name: [(identifier) (type_identifier)] @member)
