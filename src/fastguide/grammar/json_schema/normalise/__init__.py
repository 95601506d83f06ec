"""The second stage: turn subschemas into unions of shapes, and work out their conditions."""
