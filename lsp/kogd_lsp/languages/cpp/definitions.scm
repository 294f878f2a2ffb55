; inherits: c

[(class_specifier) (struct_specifier)] @class
[(namespace_definition) (linkage_specification)] @namespace

[(reference_declarator (_) @declarator .) (structured_binding_declarator (_) @declarator .)]
(qualified_identifier) @name
[(operator_name) (operator_cast) (destructor_name)] @name.unlisted

[(template_declaration) (linkage_specification) (friend_declaration)] @wrapper
(class_specifier) @specifier
(access_specifier) @label
