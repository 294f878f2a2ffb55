[(method_declaration) (constructor_declaration) (destructor_declaration) (local_function_statement)] @function
[(class_declaration) (struct_declaration) (interface_declaration) (record_declaration)] @class
(namespace_declaration) @namespace
(enum_declaration) @type
[(field_declaration) (property_declaration)] @value

[(field_declaration (variable_declaration) @declarator) (event_field_declaration (variable_declaration) @declarator)
 (local_declaration_statement (variable_declaration) @declarator)]
(variable_declaration (variable_declarator) @declarator)
(assignment_expression left: (_) @name.unlisted)

(global_statement) @wrapper
(file_scoped_namespace_declaration) @transparent
(qualified_name) @ignored
(attribute_list) @decorator
(identifier) @identifier
