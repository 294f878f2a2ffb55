(function_definition) @function
[(struct_specifier) (union_specifier) (enum_specifier)] @type
[(preproc_def) (assignment_expression)] @value

(assignment_expression left: (_) @name)

; The name in `int *(*handler)(void)` lies at the end of a chain of declarators.
(_ declarator: (_) @declarator)
(parenthesized_declarator (_) @declarator .)
(attributed_declarator . (_) @declarator)
[(identifier) (field_identifier) (type_identifier)] @name @identifier
(primitive_type) @name.unlisted

(enum_specifier body: (_) @enumerators)
(declaration type: (enum_specifier body: (_) @enumerators))
(field_declaration type: (enum_specifier body: (_) @enumerators))
(type_definition type: (enum_specifier body: (_) @enumerators))

(expression_statement) @wrapper
[(preproc_if) (preproc_ifdef) (preproc_else)] @transparent
(attribute_declaration) @decorator
[(struct_specifier) (union_specifier) (enum_specifier)] @specifier
(type_definition) @binder
