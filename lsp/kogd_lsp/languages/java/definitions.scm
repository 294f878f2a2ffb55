[(method_declaration) (constructor_declaration)] @function
[(class_declaration) (interface_declaration) (record_declaration) (enum_declaration)] @class

(_ declarator: (_) @declarator)

(enum_body_declarations) @transparent
