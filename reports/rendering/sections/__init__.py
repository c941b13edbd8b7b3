"""The sections of the report, as blocks that every format can render.

Their sentences are for readers who are not programmers, so they use plain words.
"""
