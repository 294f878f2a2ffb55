[(function_declaration) (method_declaration) (func_literal)] @function
(type_spec) @type
[(const_spec) (var_spec) (assignment_statement)] @value

(method_declaration receiver: (parameter_list (parameter_declaration type: (_) @owner)))
(short_var_declaration left: (_) @name.unlisted)
; The entries of a group parse as assignments while its first line is half typed.
(assignment_statement left: (_) @name)

[(type_declaration) (const_declaration) (var_declaration)] @group
(var_spec_list) @transparent

[(var_spec) (assignment_statement)] @binder
(expression_list) @values
[(identifier) (type_identifier) (field_identifier)] @identifier
