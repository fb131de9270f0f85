! Regions, marks and counters for rprof, in Fortran 2008. Compile this file with the program; there is no library to
! link. Without rprof, each call only tests a flag. Trailing blanks of names are dropped. See docs/regions.md.
! License: MIT.
module rprof
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: rprof_range, rprof_is_present, rprof_begin, rprof_end, rprof_range_start, rprof_range_stop, rprof_set
  public :: rprof_mark, rprof_counter, rprof_pause, rprof_resume

  !> The kind of the integer that stands for a range.
  integer, parameter :: rprof_range = c_int64_t

  !> call rprof_set(key, value [, range]): an argument of the range, or of the thread's innermost region.
  interface rprof_set
    module procedure set_int32, set_int64, set_real32, set_real64, set_text
  end interface

  type, bind(c) :: table_t
    integer(c_size_t) :: size
    type(c_funptr) :: begin, end, start, stop, set_integer, set_real, set_text, mark, counter, pause, resume
  end type
  type(table_t), pointer, save :: table => null()
  logical, save, volatile :: asked = .false.

  interface
    integer(c_size_t) function confstr(question, answer, size) bind(c)
      import
      integer(c_int), value :: question
      type(c_ptr) :: answer
      integer(c_size_t), value :: size
    end function
  end interface

  abstract interface
    subroutine plain_call() bind(c)
    end subroutine
    subroutine text_call(text, length) bind(c)
      import
      character(kind=c_char) :: text(*)
      integer(c_size_t), value :: length
    end subroutine
    integer(c_int64_t) function start_call(text, length) bind(c)
      import
      character(kind=c_char) :: text(*)
      integer(c_size_t), value :: length
    end function
    subroutine stop_call(range) bind(c)
      import
      integer(c_int64_t), value :: range
    end subroutine
    subroutine integer_call(range, key, length, number) bind(c)
      import
      integer(c_int64_t), value :: range, number
      character(kind=c_char) :: key(*)
      integer(c_size_t), value :: length
    end subroutine
    subroutine real_call(range, key, length, number) bind(c)
      import
      integer(c_int64_t), value :: range
      character(kind=c_char) :: key(*)
      integer(c_size_t), value :: length
      real(c_double), value :: number
    end subroutine
    subroutine texts_call(range, key, length, text, text_length) bind(c)
      import
      integer(c_int64_t), value :: range
      character(kind=c_char) :: key(*), text(*)
      integer(c_size_t), value :: length, text_length
    end subroutine
    subroutine counter_call(text, length, number) bind(c)
      import
      character(kind=c_char) :: text(*)
      integer(c_size_t), value :: length
      real(c_double), value :: number
    end subroutine
  end interface

contains

  !> Whether the program is being profiled. Only rprof's library answers this question.
  recursive logical function rprof_is_present()
    type(c_ptr) :: answer
    if (.not. asked) then
      answer = c_null_ptr
      if (confstr(int(z'72707266', c_int), answer, c_sizeof(answer)) > 0) then
        if (c_associated(answer)) call c_f_pointer(answer, table)
      end if
      asked = .true.
    end if
    rprof_is_present = associated(table)
  end function

  recursive subroutine pass_nothing(address)
    type(c_funptr), intent(in) :: address
    procedure(plain_call), pointer :: routine
    call c_f_procpointer(address, routine)
    call routine()
  end subroutine

  recursive subroutine pass_text(address, text)
    type(c_funptr), intent(in) :: address
    character(*), intent(in) :: text
    procedure(text_call), pointer :: routine
    call c_f_procpointer(address, routine)
    call routine(text, len_trim(text, c_size_t))
  end subroutine

  !> Regions nest, and end on the thread on which they began.
  recursive subroutine rprof_begin(name)
    character(*), intent(in) :: name
    if (rprof_is_present()) call pass_text(table%begin, name)
  end subroutine

  recursive subroutine rprof_end()
    if (rprof_is_present()) call pass_nothing(table%end)
  end subroutine

  !> Ranges may overlap, and end on any thread.
  recursive function rprof_range_start(name) result(range)
    character(*), intent(in) :: name
    integer(rprof_range) :: range
    procedure(start_call), pointer :: routine
    range = 0
    if (.not. rprof_is_present()) return
    call c_f_procpointer(table%start, routine)
    range = routine(name, len_trim(name, c_size_t))
  end function

  recursive subroutine rprof_range_stop(range)
    integer(rprof_range), intent(in) :: range
    procedure(stop_call), pointer :: routine
    if (.not. rprof_is_present()) return
    call c_f_procpointer(table%stop, routine)
    call routine(range)
  end subroutine

  pure integer(rprof_range) function or_region(range)
    integer(rprof_range), intent(in), optional :: range
    or_region = 0
    if (present(range)) or_region = range
  end function

  recursive subroutine set_int64(key, value, range)
    character(*), intent(in) :: key
    integer(c_int64_t), intent(in) :: value
    integer(rprof_range), intent(in), optional :: range
    procedure(integer_call), pointer :: routine
    if (.not. rprof_is_present()) return
    call c_f_procpointer(table%set_integer, routine)
    call routine(or_region(range), key, len_trim(key, c_size_t), value)
  end subroutine

  recursive subroutine set_real64(key, value, range)
    character(*), intent(in) :: key
    real(c_double), intent(in) :: value
    integer(rprof_range), intent(in), optional :: range
    procedure(real_call), pointer :: routine
    if (.not. rprof_is_present()) return
    call c_f_procpointer(table%set_real, routine)
    call routine(or_region(range), key, len_trim(key, c_size_t), value)
  end subroutine

  recursive subroutine set_text(key, value, range)
    character(*), intent(in) :: key, value
    integer(rprof_range), intent(in), optional :: range
    procedure(texts_call), pointer :: routine
    if (.not. rprof_is_present()) return
    call c_f_procpointer(table%set_text, routine)
    call routine(or_region(range), key, len_trim(key, c_size_t), value, len_trim(value, c_size_t))
  end subroutine

  recursive subroutine set_int32(key, value, range)
    character(*), intent(in) :: key
    integer(c_int32_t), intent(in) :: value
    integer(rprof_range), intent(in), optional :: range
    call set_int64(key, int(value, c_int64_t), range)
  end subroutine

  recursive subroutine set_real32(key, value, range)
    character(*), intent(in) :: key
    real(c_float), intent(in) :: value
    integer(rprof_range), intent(in), optional :: range
    call set_real64(key, real(value, c_double), range)
  end subroutine

  recursive subroutine rprof_mark(name)
    character(*), intent(in) :: name
    if (rprof_is_present()) call pass_text(table%mark, name)
  end subroutine

  recursive subroutine rprof_counter(name, value)
    character(*), intent(in) :: name
    real(c_double), intent(in) :: value
    procedure(counter_call), pointer :: routine
    if (.not. rprof_is_present()) return
    call c_f_procpointer(table%counter, routine)
    call routine(name, len_trim(name, c_size_t), value)
  end subroutine

  !> Close and open the capture window, for every source.
  recursive subroutine rprof_pause()
    if (rprof_is_present()) call pass_nothing(table%pause)
  end subroutine

  recursive subroutine rprof_resume()
    if (rprof_is_present()) call pass_nothing(table%resume)
  end subroutine
end module
