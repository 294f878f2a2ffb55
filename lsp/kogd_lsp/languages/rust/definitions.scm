(function_item) @function
(trait_item) @class
(impl_item) @extension
(mod_item) @namespace
[(struct_item) (enum_item) (union_item)] @type
[(const_item) (static_item)] @value

(impl_item type: (_) @name)
(assignment_expression left: (_) @name.unlisted)

(attribute_item) @decorator
[(identifier) (type_identifier) (field_identifier)] @identifier
