(function_definition) @function
(class_definition) @class
[(assignment) (type_alias_statement)] @value

(assignment left: (_) @name)
(type_alias_statement left: (_) @name)
(identifier) @name
(augmented_assignment left: (_) @name.unlisted)

[(decorated_definition) (expression_statement)] @wrapper
[(if_statement) (elif_clause) (else_clause) (try_statement) (except_clause) (block)] @conditional
(decorator) @decorator
(identifier) @identifier
