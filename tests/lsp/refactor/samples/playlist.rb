# frozen_string_literal: true

require "set"

class Playlist < Record
  include Enumerable
  LIMIT = 100
  attr_reader :title

  def initialize(title)
    @title = title
    @tracks = Set.new
  end

  # Adds a track, unless the list is full.
  def add(track)
    validate(track)
    return if @tracks.size >= LIMIT

    @tracks << track
    notify(:added, track)
  end

  def self.load(path)
    lines = File.readlines(path)
    log(path)
    lines.each_with_object(new(path)) { |line, list| list.add(line) }
  end
end
