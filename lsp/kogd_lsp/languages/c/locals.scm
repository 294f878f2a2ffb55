; Scopes, bindings and references. scopes.py explains the captures.

[(function_definition) (preproc_function_def)] @scope.function @definition
[(compound_statement) (for_statement)] @scope
(field_declaration_list) @scope.members
; The parameters of a prototype or of a pointer to a function are seen nowhere else.
(declaration declarator: [(function_declarator parameters: (_) @scope) (_ (function_declarator parameters: (_) @scope))])
(field_declaration declarator: [(function_declarator parameters: (_) @scope) (_ (function_declarator parameters: (_) @scope))])
(type_definition declarator: [(function_declarator parameters: (_) @scope) (_ (function_declarator parameters: (_) @scope))])

(function_definition declarator: (_) @binding.outer)
(declaration declarator: (_) @binding)
(field_declaration declarator: (_) @binding)
(parameter_declaration declarator: (_) @binding)
(type_definition declarator: (_) @binding)
(struct_specifier name: (_) @binding body: (_))
(union_specifier name: (_) @binding body: (_))
(enum_specifier name: (_) @binding body: (_))
(enumerator) @definition
(preproc_def name: (_) @binding.hoisted)
(preproc_params (identifier) @binding)

(init_declarator declarator: (_) @part)
(pointer_declarator declarator: (_) @part)
(array_declarator declarator: (_) @part)
(function_declarator declarator: (_) @part)
(parenthesized_declarator) @pattern

[(identifier) (type_identifier)] @reference
[(struct_specifier name: (_) @reference.type) (union_specifier name: (_) @reference.type)
 (enum_specifier name: (_) @reference.type)]
(preproc_arg) @reference.text
(field_expression argument: (_) @owner field: (_) @member)
