; inherits: c

[(class_specifier) (struct_specifier)] @class
[(namespace_definition) (linkage_specification)] @namespace

[(reference_declarator (_) @declarator .) (structured_binding_declarator (_) @declarator .)]
(qualified_identifier) @name

(template_declaration) @wrapper
(access_specifier) @label
