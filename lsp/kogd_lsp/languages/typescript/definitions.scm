; inherits: javascript/common

(abstract_class_declaration) @class
[(internal_module) (module)] @namespace
[(interface_declaration) (enum_declaration)] @type

(ambient_declaration) @wrapper
(public_field_definition) @binder
(type_identifier) @identifier
