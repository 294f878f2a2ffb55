; inherits: javascript

(abstract_class_declaration) @class
[(internal_module) (module)] @namespace
[(interface_declaration) (enum_declaration)] @type

(ambient_declaration) @wrapper
