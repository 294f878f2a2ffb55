; inherits: javascript/common

(field_definition property: (_) @name.unlisted) @binder
