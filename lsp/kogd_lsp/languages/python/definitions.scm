(function_definition) @function
(class_definition) @class
[(assignment) (type_alias_statement)] @value

(assignment left: (_) @name)
(type_alias_statement left: (_) @name)
(identifier) @name
(augmented_assignment left: (_) @name.unlisted)

[(decorated_definition) (expression_statement)] @wrapper
(decorator) @decorator
(identifier) @identifier
