[(function_definition) (method_declaration)] @function
[(class_declaration) (interface_declaration) (trait_declaration) (enum_declaration)] @class
(namespace_definition) @namespace
[(const_declaration) (property_declaration)] @value

(const_declaration (const_element . (name) @name))
(property_declaration (property_element name: (variable_name (name) @name)))
(assignment_expression left: (_) @name.unlisted)

(attribute_group) @decorator
(name) @identifier
