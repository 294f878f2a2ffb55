; What leads from a name to its definition. use_rules.py explains the captures.

[(function_definition name: (_) @function.name) (function_declaration name: (_) @function.name)] @function
(function_definition name: (_) @returns return_type: (_) @returns.type)
(call_expression function: (_) @call.function arguments: (_) @call.arguments) @call
(instance_expression (type_identifier) @call.function arguments: (_) @call.arguments) @call
(arguments (assignment_expression left: (identifier) @keyword.name) @keyword)

[(class_definition name: (_) @class.name) (object_definition name: (_) @class.name) (trait_definition name: (_) @class.name)] @class
(_ (extends_clause [(type_identifier) (generic_type)] @class.base)) @class

[(parameter name: (_) @typed type: (_) @typed.type) (class_parameter name: (_) @typed type: (_) @typed.type)
 (val_definition pattern: (identifier) @typed type: (_) @typed.type)]
(val_definition pattern: (identifier) @valued value: (_) @valued.value)
(generic_type type: (_) @same.as) @same
(string) @literal
[(arrow_renamed_identifier name: (_) @import.name alias: (identifier) @import.alias)
 (as_renamed_identifier name: (_) @import.name alias: (identifier) @import.alias)]
(import_declaration (identifier) @opened @qualified . (namespace_wildcard))
