; What leads from a name to its definition. use_rules.py explains the captures.

; inherits: javascript/common_uses

(_ (class_heritage (_) @class.base)) @class
(field_definition property: (_) @function.name value: [(arrow_function) (function_expression)] @function)
(field_definition property: (_) @valued value: (_) @valued.value)
