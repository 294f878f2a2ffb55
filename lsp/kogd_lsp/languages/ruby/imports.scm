; `require_relative` is left out, since in an answer it is how an example loads the code that it shows.
((call !receiver method: (_) @_name arguments: (argument_list . (string . (string_content) @module))) @import
  (#eq? @_name "require"))
