[(method) (singleton_method)] @function
[(class) (module)] @class
(assignment) @value
[(singleton_class) (body_statement)] @transparent

(assignment left: (constant) @name)
(assignment left: (_) @name.unlisted)
(call !receiver method: (_) @_macro arguments: (argument_list . (simple_symbol) @name)
  (#match? @_macro "^(attr_|has_|belongs_to$|scope$)"))

[(identifier) (constant)] @identifier
