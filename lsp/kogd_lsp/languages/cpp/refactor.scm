; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

; inherits: c

(friend_declaration) @field.unnamed
(field_declaration_list (static_assert_declaration) @field.unnamed)

(parameter_declaration type: (_) @signature)
(optional_parameter_declaration type: (_) @signature)
(parameter_declaration (type_qualifier) @signature declarator: [(reference_declarator) (pointer_declarator)])
(parameter_list (_ declarator: [(pointer_declarator "*" @signature) (reference_declarator ["&" "&&"] @signature)]))
(function_declarator [(type_qualifier) (ref_qualifier)] @signature)

(throw_statement "throw" @effect)

(namespace_definition body: (_) @module)
