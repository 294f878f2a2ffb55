[(function_definition) (function_declaration)] @function
[(class_definition) (object_definition) (trait_definition) (package_object)] @class
(enum_definition) @class
(package_clause) @namespace
[(val_definition) (var_definition)] @value
(enum_case_definitions) @transparent

[(val_definition pattern: (_) @name) (var_definition pattern: (_) @name)]
(assignment_expression left: (_) @name.unlisted)

(annotation) @decorator
[(identifier) (type_identifier)] @identifier
