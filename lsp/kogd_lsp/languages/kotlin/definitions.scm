[(function_declaration) (secondary_constructor)] @function
[(class_declaration) (object_declaration) (companion_object)] @class
(property_declaration) @value

(secondary_constructor "constructor" @name)
(companion_object "companion" @name !name)
(property_declaration (variable_declaration . (identifier) @name))
(enum_entry (identifier) @name)
(type_alias type: (_) @name)
(assignment left: (_) @name.unlisted)

(annotation) @decorator
(identifier) @identifier
