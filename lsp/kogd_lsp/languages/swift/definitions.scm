[(function_declaration) (init_declaration) (deinit_declaration)] @function
[(class_declaration) (protocol_declaration)] @class
(property_declaration) @value

(init_declaration "init" @name)
(deinit_declaration "deinit" @name)
(subscript_declaration "subscript" @name)
(protocol_property_declaration name: (pattern bound_identifier: (_) @name))
(assignment target: (_) @name.unlisted)

(attribute) @decorator
[(simple_identifier) (type_identifier)] @identifier
