; Scopes, bindings and references. scopes.py explains the captures.

[(function_declaration) (init_declaration) (deinit_declaration) (subscript_declaration) (lambda_literal)
 (computed_property) (protocol_function_declaration) (willset_didset_block)] @scope.function
[(for_statement) (if_statement) (while_statement) (do_statement) (catch_block) (switch_entry)] @scope
[(class_declaration) (protocol_declaration)] @scope.class

[(function_declaration) (protocol_function_declaration) (class_declaration) (protocol_declaration)
 (typealias_declaration) (associatedtype_declaration) (parameter) (lambda_parameter)] @definition
(enum_entry name: (simple_identifier) @binding)
(type_parameter . (type_identifier) @binding)
(_ bound_identifier: (simple_identifier) @binding)
(guard_statement bound_identifier: (simple_identifier) @binding) @declaration
(if_statement bound_identifier: (simple_identifier) @binding . "=" . (_) @declaration)
(property_declaration name: (pattern (pattern (simple_identifier) @binding)))

[(simple_identifier) (type_identifier)] @reference
(navigation_expression target: (_) @owner suffix: (navigation_suffix suffix: (simple_identifier) @member))
(prefix_expression "." (simple_identifier) @ignore)
(value_argument_label (simple_identifier) @ignore)
(parameter external_name: (_) @ignore)
(import_declaration (identifier (simple_identifier) @ignore))
