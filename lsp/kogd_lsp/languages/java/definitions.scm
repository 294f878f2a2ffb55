[(method_declaration) (constructor_declaration) (compact_constructor_declaration)] @function
[(class_declaration) (interface_declaration) (record_declaration) (enum_declaration)] @class

(_ declarator: (_) @declarator)
(assignment_expression left: (_) @name.unlisted)

(enum_body_declarations) @transparent
[(annotation) (marker_annotation)] @decorator
[(identifier) (type_identifier)] @identifier
