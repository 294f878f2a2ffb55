; What leads from a name to its definition. use_rules.py explains the captures.

; inherits: c

(function_declarator declarator: (qualified_identifier name: (identifier) @function.name)) @function
(new_expression type: (_) @call.function arguments: (_) @call.arguments) @call
(declaration type: (type_identifier) @call.function declarator: (init_declarator value: (argument_list) @call.arguments)) @call
(class_specifier name: (_) @class.name body: (_)) @class
(_ (base_class_clause [(type_identifier) (qualified_identifier) (template_type)] @class.base)) @class
(function_definition declarator: [(function_declarator declarator: (qualified_identifier scope: (_) @class.extended))
  (_ (function_declarator declarator: (qualified_identifier scope: (_) @class.extended)))]) @class

(_ type: (_) @typed.type declarator: (reference_declarator [(identifier) (field_identifier)] @typed))
(init_declarator declarator: (identifier) @valued value: (_) @valued.value)
(template_type name: (_) @same.as) @same
(qualified_identifier name: [(identifier) (type_identifier)] @qualified)
[(type_parameter_declaration (type_identifier) @type.variable) (optional_type_parameter_declaration name: (_) @type.variable)]
