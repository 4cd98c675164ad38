# `default` wherever a backbone trains, and else `none`.
defaults:
  - default

name: auto
