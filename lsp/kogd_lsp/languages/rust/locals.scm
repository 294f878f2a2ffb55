; Scopes, bindings and references. scopes.py explains the captures.

[(function_item) (function_signature_item) (closure_expression)] @scope.function @definition
[(block) (for_expression) (if_expression) (while_expression) (match_arm)
 (struct_item) (enum_item) (impl_item) (trait_item) (type_item)] @scope @definition
(mod_item body: (_) @scope)
(impl_item body: (_) @scope.members)
(trait_item body: (_) @scope.members)
[(field_declaration_list) (enum_variant_list)] @scope.members

[(union_item) (mod_item) (const_item) (static_item) (macro_definition) (associated_type) (field_declaration)
 (enum_variant) (type_parameter)] @definition
(parameter pattern: (_) @binding)
(closure_parameters (_) @binding)
(let_declaration pattern: (_) @binding) @declaration
(let_condition pattern: (_) @binding) @declaration
(for_expression pattern: (_) @binding value: (_) @declaration)
(match_arm pattern: (_) @binding)
(use_declaration argument: [(identifier) @binding (scoped_identifier name: (_) @binding)])
(use_list [(identifier) @binding (scoped_identifier name: (_) @binding)])
(scoped_use_list path: [(identifier) @binding (scoped_identifier name: (_) @binding)] list: (use_list (self)))
(use_as_clause alias: (_) @binding)
(extern_crate_declaration (identifier) @binding .)

[(tuple_pattern) (slice_pattern) (or_pattern) (ref_pattern) (mut_pattern) (reference_pattern)
 (captured_pattern)] @pattern
(match_pattern . (_) @part)
(tuple_struct_pattern "(" (_) @part)
(struct_pattern (field_pattern) @part)
(field_pattern [(shorthand_field_identifier) @part pattern: (_) @part])
((identifier) @constant (#match? @constant "^[A-Z]"))

[(identifier) (type_identifier)] @reference
((token_tree (string_literal (string_content) @reference.text)) (#match? @reference.text "\\{[A-Za-z_]"))
(field_expression value: (_) @owner field: (_) @member)
(scoped_identifier path: (_) @owner name: (_) @member)
(scoped_type_identifier path: (_) @owner name: (_) @member)
(token_tree (self) @owner . (identifier) @member @reference.text)
